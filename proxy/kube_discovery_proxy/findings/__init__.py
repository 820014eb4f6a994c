"""What is wrong and what cures it, as frozen values, and the judgements that all commands share.

No I/O.
"""
