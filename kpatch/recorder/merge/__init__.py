"""A three-way merge of Python modules by structure.

Three versions take part: `old` is what a change was written for, `patched` is `old` with the change, and `target` is
the version that is to get the change.
"""
