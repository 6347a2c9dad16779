"""Runtime security for NVIDIA GPU containers.

The command line and its output are the interface. Every submodule is private.
"""

__version__ = "0.1.0"

__all__ = ["__version__"]
