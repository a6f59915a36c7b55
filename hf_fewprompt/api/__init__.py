"""The installed classes, and the functions that the commands are built on."""
