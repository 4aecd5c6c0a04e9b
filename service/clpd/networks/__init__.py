"""The torch modules that training builds. Serving loads only their exports."""
