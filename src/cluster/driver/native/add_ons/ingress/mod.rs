//! The ingress controller.
//!
//! traefik reads the Ingresses, and makes a service and middlewares for each rule. But it tries the
//! longest rule text first, which is not Kubernetes's order. So its own routers go to an entry point that
//! nothing reaches, and the node's agent publishes routers that put them in order.

mod account;
mod faults;
mod gateway_api;
mod publisher;
mod table;
mod traefik;

pub use self::account::{install, uninstall};
pub use self::gateway_api::GatewayApi;
pub use self::publisher::Publisher;
pub use self::traefik::{arguments, is_published};
