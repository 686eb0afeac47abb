"""One file a method. docs/add-a-model.md gives the interface."""
