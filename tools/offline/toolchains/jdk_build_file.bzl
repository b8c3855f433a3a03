"""Stands in for rules_java: nothing here is Java."""

JDK_BUILD_TEMPLATE = ""
