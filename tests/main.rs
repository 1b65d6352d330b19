//! Tests that drive the real executables.

// The official clients, the conformance suite, another host and the container image.
mod clients;
// Clusters, and the commands that make, stop and describe them.
mod cluster;
mod layers;
// What earlier releases stored.
mod released;
mod support;
// Deploying, verifying and reading workloads; hooks, `update`, edit mode and the demo.
mod workloads;
