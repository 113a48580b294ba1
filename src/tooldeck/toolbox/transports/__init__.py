"""The ways to a server: a child process, HTTP, or an object in this process."""
