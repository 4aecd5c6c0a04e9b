"""The JSON models that the service, the commands and the clients share."""
