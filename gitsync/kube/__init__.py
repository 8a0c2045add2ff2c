"""The Kubernetes API: credentials, Helm records, objects, the ledger and the Lease."""
