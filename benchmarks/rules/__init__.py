"""The defaults against hand-written rules, on tasks of the kinds that users bring."""
