//! The server's settings, and how each one is read.

mod errors;
mod layers;
mod own;
mod parse;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use self::errors::BadValue;
pub(crate) use self::errors::Error;
#[cfg(feature = "install")]
pub(crate) use self::layers::load_for_an_entry;
pub(crate) use self::layers::{check_defaults, flags, load};
pub(crate) use self::own::OwnSetting;
use self::parse::Raw;
use crate::catalog::Pins;

const MIB: usize = 1 << 20;

pub(crate) const DEFAULT_LISTING_BYTES: usize = 64 << 10;

#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(crate) struct Settings {
    pub(crate) host: IpAddr,
    pub(crate) port: u16,
    /// `None` unless somebody set it, which a bind beyond loopback needs.
    pub(crate) allowed_hosts: Option<Vec<String>>,
    pub(crate) allowed_origins: Vec<String>,
    pub(crate) tls_cert: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) max_sessions: usize,
    pub(crate) max_connections: usize,
    pub(crate) client_timeout: Duration,

    pub(crate) read_only: bool,
    pub(crate) tools: Option<Vec<String>>,
    pub(crate) hide_tools: Vec<String>,
    pub(crate) set: Pins,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) max_request_bytes: usize,
    pub(crate) max_result_bytes: usize,
    pub(crate) max_output_bytes: usize,
    /// `None` unless somebody set it.
    pub(crate) max_listing_bytes: Option<usize>,
    pub(crate) timeout: Duration,
    pub(crate) question_timeout: Duration,
    pub(crate) task_after: Duration,
    pub(crate) max_concurrent: usize,
    pub(crate) max_unconfirmed_changes: Option<usize>,
    pub(crate) audit_log: Option<PathBuf>,

    /// The settings that the app added.
    pub(crate) own: BTreeMap<&'static str, own::AnyValue>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: Ipv4Addr::LOCALHOST.into(),
            port: 8080,
            allowed_hosts: None,
            allowed_origins: Vec::new(),
            tls_cert: None,
            tls_key: None,
            token_file: None,
            max_sessions: 256,
            max_connections: 512,
            client_timeout: Duration::from_secs(30),
            read_only: false,
            tools: None,
            hide_tools: Vec::new(),
            set: Pins::new(),
            cwd: None,
            max_request_bytes: MIB,
            max_result_bytes: MIB,
            max_output_bytes: 64 << 10,
            max_listing_bytes: None,
            timeout: Duration::from_secs(10 * 60),
            question_timeout: Duration::from_secs(5 * 60),
            task_after: Duration::from_secs(45),
            max_concurrent: 16,
            max_unconfirmed_changes: Some(20),
            audit_log: None,
            own: BTreeMap::new(),
        }
    }
}

/// A setting's key, which also gives its variable and its flag.
struct Key {
    name: &'static str,
    /// What `--help` calls its value. A key without one is a switch.
    value_name: &'static str,
    help: &'static str,
    http_only: bool,
    set: fn(&mut Settings, &Raw<'_>) -> Result<(), BadValue>,
}

macro_rules! keys {
    ($($http_only:literal { $($name:ident($value_name:literal, $help:literal) = |$raw:ident $(, $earlier:ident)?| $read:expr;)* })*) => {
        &[$($(Key {
            name: stringify!($name),
            value_name: $value_name,
            help: $help,
            http_only: $http_only,
            set: |settings, $raw| {
                $(let $earlier = &settings.$name;)?
                settings.$name = $read;
                Ok(())
            },
        },)*)*]
    };
}

const KEYS: &[Key] = keys! {
    true {
        host("ADDRESS", "Address to listen on; one beyond loopback needs --allowed-hosts [default: 127.0.0.1]") = |raw| raw.address()?;
        port("PORT", "Port to listen on; 0 picks a free one [default: 8080]") = |raw| raw.integer(0..=u16::MAX)?;
        allowed_hosts("NAMES", "Names by which clients may reach the server, without ports [default: loopback's]") = |raw| Some(raw.hosts()?);
        allowed_origins("ORIGINS", "Web origins that may call, such as https://app.example or http://localhost:*") = |raw| raw.origins()?;
        tls_cert("FILE", "PEM certificate chain; with --tls-key, serves HTTPS only") = |raw| Some(raw.path()?);
        tls_key("FILE", "PEM private key of the certificate") = |raw| Some(raw.path()?);
        token_file("FILE", "Callers and their bearer tokens, one `NAME TOKEN` a line") = |raw| Some(raw.path()?);
        max_sessions("N", "Most sessions of 2025 clients [default: 256]") = |raw| raw.integer(1..=MIB)?;
        max_connections("N", "Most open connections [default: 512]") = |raw| raw.integer(1..=MIB)?;
        client_timeout("DURATION", "How long a client may take to send a request or read a reply [default: 30s]") = |raw| raw.duration()?;
    }
    false {
        read_only("", "Offer read-only tools alone") = |raw| raw.switch()?;
        tools("NAMES", "Offer only these tools; `*` and `?` are wildcards") = |raw| Some(raw.list()?);
        hide_tools("NAMES", "Do not offer these tools; `*` and `?` are wildcards") = |raw| raw.list()?;
        set("ID=VALUE", "Pass this argument to every command that has it, and offer it to no agent") = |raw, earlier| earlier.clone().into_iter().chain(raw.pins()?).collect();
        cwd("FOLDER", "Where commands run [default: where the server starts]") = |raw| Some(raw.path()?);
        max_request_bytes("BYTES", "Largest request [default: 1048576]") = |raw| raw.integer(1024..=1024 * MIB)?;
        max_result_bytes("BYTES", "Largest typed result or picture [default: 1048576]") = |raw| raw.integer(1..=1024 * MIB)?;
        max_output_bytes("BYTES", "Text kept of each stream, from its head and tail [default: 65536]") = |raw| raw.integer(1..=1024 * MIB)?;
        max_listing_bytes("BYTES", "Largest list of tools; one that does not fit is made brief [default: 65536]") = |raw| Some(raw.integer(1024..=1024 * MIB)?);
        timeout("DURATION", "How long a command may run, unless it sets its own [default: 10m]") = |raw| raw.duration()?;
        question_timeout("DURATION", "How long a person has to answer [default: 5m]") = |raw| raw.duration()?;
        task_after("DURATION", "When a running call becomes a task, for a client that takes tasks [default: 45s]") = |raw| raw.duration()?;
        max_concurrent("N", "Most changes running at once, and as many read-only commands; four times as many may wait [default: 16]") = |raw| raw.integer(1..=4096)?;
        max_unconfirmed_changes("N|off", "Changes a caller may make before a person is asked [default: 20]") = |raw| raw.limit()?;
        audit_log("FILE", "The audit log [default: audit.jsonl in the app's state folder]") = |raw| Some(raw.path()?);
    }
};
