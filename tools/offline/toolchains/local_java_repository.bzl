"""Stands in for rules_java: nothing here is Java."""

def local_java_repository(**_kwargs):
    pass
