//! The library's tests, through the real executables in `fixtures/`.

mod arguments;
mod audit;
mod commands;
mod confirmation;
mod docs;
mod http_config;
mod http_guards;
mod install;
mod load;
mod long_calls;
mod processes;
mod released;
mod results;
mod reviews;
mod round_trip;
mod schemas;
mod secrets;
mod settings;
mod start_up;
mod stdio;
mod support;
