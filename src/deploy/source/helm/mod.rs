//! Helm releases.
//!
//! A chart can render differently each time, so checking one rendering says nothing about the
//! next. The chart is therefore rendered once, and helm installs a stand-in chart that holds
//! exactly the objects that were checked. Hooks, pruning and history stay helm's.

mod chart;
mod definitions;
mod dependencies;
mod gather;
mod ignore;
mod install;
mod layout;
mod program;
mod records;
mod release;
mod remote;
mod render;
mod trace;
mod upgrade;

pub(super) use self::chart::needs_network;
pub use self::definitions::{brings_kinds, create_unowned_definitions, is_in_crds_folder};
pub(super) use self::gather::gather;
pub use self::gather::local_chart;
pub(super) use self::layout::ChartSource;
pub use self::release::{Release, is_kept};
pub use self::remote::FetchFailed;
pub use self::render::Lookups;
#[cfg(test)]
pub(super) use self::render::recorded;
pub use self::upgrade::upgrade;
