//! Where a node's cgroups come from.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cgroups {
    /// Root makes them.
    Own,
    /// systemd hands an ordinary user a scope.
    Delegated,
    /// There are none, so limits have no effect.
    None,
}
