"""One module a command, named as the command and holding a function called `command`.

All of them are imported at start-up, so each imports its heavy dependencies inside `command`.
"""
