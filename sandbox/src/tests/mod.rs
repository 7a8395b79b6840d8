mod errors;
mod grader;
mod learned;
mod measured;
mod no_policy;
mod runs;
mod serve;
mod world;
