"""From a video file or a camera to one event for each vehicle."""
