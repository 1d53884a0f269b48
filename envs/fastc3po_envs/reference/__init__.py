"""The real Safety-Gymnasium, driven through subprocesses in an environment of its own."""

from fastc3po_envs.reference.client import ReferenceWorlds

__all__ = ["ReferenceWorlds"]
