//! The sealed node.
