"""Trying and applying the fixes that problems propose. Each is checked on a new draft."""
