"""The ops and types of ttc's IR, with their verifiers and syntax."""
