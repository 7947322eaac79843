"""The stored report of each audit as a type, shared by its writer, its view and the gate."""
