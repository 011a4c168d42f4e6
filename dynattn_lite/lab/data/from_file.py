from .splits import FileData

__all__ = ["FileData"]
