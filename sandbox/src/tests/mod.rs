mod errors;
mod grader;
mod measured;
mod serve;
mod world;
