//! Drives the real `xyops-mcp` against a stand-in for xyOps.

mod boundary;
mod clients;
mod credentials;
mod hazards;
mod stand_in;
mod support;
mod terminal;
mod tools;
mod tour;
