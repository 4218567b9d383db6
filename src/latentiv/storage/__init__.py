"""Records on disk, and the migrations that open what earlier releases stored."""

from latentiv.storage.folders import ARRAYS_NAME, MANIFEST, load_record, save_record

__all__ = ["ARRAYS_NAME", "MANIFEST", "load_record", "save_record"]
