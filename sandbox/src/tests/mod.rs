mod errors;
mod grader;
mod measured;
mod no_policy;
mod runs;
mod serve;
mod world;
