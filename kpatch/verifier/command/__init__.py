"""Takes the cases from a test or a script: each call that it makes into the target is one."""
