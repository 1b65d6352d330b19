//! What the `xianyun` commands do.
