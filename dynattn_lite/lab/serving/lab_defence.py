from .service import LabDefence

__all__ = ["LabDefence"]
