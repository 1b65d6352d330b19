//! Tests that drive the real executables.
