//! Every node has these same addresses, each in a network of its own.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

pub const NODE_NAME: &str = "node";
pub const NODE_IP: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);
pub const POD_NETWORK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 24);
pub const SERVICE_NETWORK: &str = "10.96.0.0/16";
pub const API_SERVICE_IP: &str = "10.96.0.1";
pub const INGRESS_PORT: u16 = 80;
pub const INGRESS_TLS_PORT: u16 = 443;
/// The group that the ingress controller runs in, by which the firewall tells it from the kubelet.
pub const INGRESS_GROUP: u32 = 10080;
/// This and the next three are on the node's loopback, which pods cannot reach.
pub const MIRROR_PORT: u16 = 10500;
pub const INGRESS_API_PORT: u16 = 10501;
pub const UNREACHED_PORT: u16 = 10502;
pub const GATEWAY_STAND_IN_PORT: u16 = 10503;
