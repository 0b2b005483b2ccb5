//! The binary against a real Postgres and fake APIs.

mod support;

mod alerts;
mod archive;
mod audits;
mod auth;
mod authoring;
mod backfill;
mod commands;
mod configuration;
mod deployments;
mod docs;
mod evolution;
mod formats;
mod incremental;
mod lookups;
mod mapping;
mod modes;
mod paging;
mod properties;
mod recipes;
mod requests;
mod scaling;
mod serving;
mod simulation;
