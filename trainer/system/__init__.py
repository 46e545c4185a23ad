"""All that differs between Linux, macOS and Windows. Nothing outside this package asks which one it is on.

filelock and psutil are imported only where the standard library has no answer, since each takes 10 ms.
"""
