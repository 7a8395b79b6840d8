//! What holds with no policy.

use super::*;
use crate::base::phrase::Words;
use crate::policy::reader::Origin;

#[test]
fn the_default_files_check_cleanly() {
    let mut report = Report::default();
    for file in [
        defaults::READS,
        defaults::ADDS,
        defaults::CANDIDATES,
        defaults::LOOK_ALIKES,
        defaults::SECRETS,
        defaults::ERROR_KINDS,
        defaults::FAILURES,
    ] {
        file.read(Origin::User, &mut report);
    }
    assert_eq!(report.into_sorted(), []);
}

#[test]
fn every_word_of_a_phrase_can_be_found() {
    let (kinds, failures) = (defaults::ERROR_KINDS.table(), defaults::FAILURES.table());
    for table in [&kinds, &failures].into_iter().chain(kinds.tables("kind")) {
        let phrases = table.fields.iter().flat_map(|field| table.names(field.key.name));
        for word in phrases.flat_map(|phrase| phrase.split([' ', '|'])) {
            let word = word.trim_matches(['^', '$', ':', '.', '~', '_', '?', '*']).replace('#', "0");
            assert_eq!(Words::of(&word).iter().collect::<Vec<_>>(), word.split_terminator(' ').collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_name_is_a_read_only_beyond_doubt() {
    let policy = load(&[]);
    let reads = "get_user getUser GetObject get-user list_commits list-emails read_query search_issues describe_table issue_read \
        API-get-block-children API-retrieve-a-comment slack_get_channel_history acme_get_order jira_search conversations_history \
        mcp__github__list_issues users.list git_status git_diff_staged get_post getHTTPStatus whoami batchGetItem";
    for tool in reads.split(' ') {
        let contract = call(tool).under(&policy);
        assert_eq!((contract.class, contract.source.as_str()), (Class::Read, "name"), "{tool}");
    }
    let writes = "get_or_create getOrCreateUser find-or-create search_and_replace search_replace findAndModify check_out checkout query \
        execute query_database execute_sql fetch mark_read mark_as_read shopping_list_add shuffle_list list_append API-post-page \
        API-post-search status_update budget forget getaway listen readme_publish get_next_job get_lock chat.postMessage delete.list \
        post_find log_event send_email ｇet_user ";
    for tool in writes.split(' ') {
        let contract = call(tool).under(&policy);
        assert_eq!(
            (contract.class, contract.declared, contract.source.as_str()),
            (Class::Write, false, "default"),
            "{tool}"
        );
    }
}

#[test]
fn hints_come_before_names() {
    let class = |tool, read_only, idempotent| Call { read_only, idempotent, ..call(tool) }.under(&load(&[])).class;
    assert_eq!(class("query", Some(true), None), Class::Read);
    assert_eq!(class("get_ticket", Some(false), None), Class::Write);
    assert_eq!(class("write_file", Some(false), Some(true)), Class::Idempotent);
}

#[test]
fn secrets_are_known_by_name() {
    let policy = load(&[]);
    for name in
        "password dbPassword api_key X-API-Key token bot_token accessToken client_secret Authorization cvv".split(' ')
    {
        assert!(policy.is_secret(name), "{name}");
    }
    for name in "max_tokens page_token nextPageToken idempotency_key author key passenger shipping ".split(' ') {
        assert!(!policy.is_secret(name), "{name}");
    }
}
