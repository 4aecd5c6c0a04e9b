"""Helpers without domain logic, shared by every package."""
