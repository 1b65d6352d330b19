//! Drives the real `xyops-mcp` against a stand-in for xyOps.

mod boundary;
mod clients;
mod code;
mod credentials;
mod definitions;
mod deletes;
mod hazards;
mod mutations;
mod output;
mod overwrites;
mod rate_limits;
mod stand_in;
mod support;
mod terminal;
mod tools;
mod tour;
mod verbatim;
