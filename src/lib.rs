//! A scheduled thread pool on a lock-free hierarchical timing wheel.
