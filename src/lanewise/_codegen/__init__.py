"""The printers. Each spells out what the passes have decided, in the language of one target."""
