"""The event loop, plumbing for tasks and files, and every unpromised use of a library."""
