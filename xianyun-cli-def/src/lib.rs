//! What a user of xianyun can type or read: its commands, its config file and its reports.
