"""How far an estimate can be trusted: intervals and assumption checks."""
