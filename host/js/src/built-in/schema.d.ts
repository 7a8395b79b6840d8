// build.js writes this module from the Rust host's schema.sql, so that the format is stated once.

declare const sql: string;
export default sql;
