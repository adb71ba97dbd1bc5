"""What the plugin and the controller need of the operating system: time, files, threads and servers."""
