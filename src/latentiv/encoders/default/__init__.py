"""The default encoder. `auto` runs its parts in order."""
