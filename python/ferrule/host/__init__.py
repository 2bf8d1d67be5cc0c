"""The operating system: environment variables, temporary folders, processes and files."""
