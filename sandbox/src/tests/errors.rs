//! Each style of errors hides and shows what the real one does.

use serde_json::json;

use crate::agent::Seen;
use crate::errors::{Errors, STATUSES};
use crate::services::Answer;

fn seen(errors: Errors, answer: &Answer) -> Seen {
    Seen::of_result(&errors.result("send_mail", answer))
}

#[test]
fn an_agent_reads_every_status_that_is_not_masked() {
    for &errors in Errors::ALL {
        for (status, ..) in STATUSES {
            let seen = seen(errors, &Answer::error(status, "no"));
            let is_masked = errors == Errors::Masked && status >= 500;
            assert_eq!((seen.error, seen.status), (true, (!is_masked).then_some(status)), "{errors:?}");
        }
    }
}

#[test]
fn no_timeout_passes_for_a_success_or_a_refusal() {
    for &errors in Errors::ALL {
        let seen = seen(errors, &Answer::TimedOut);
        assert!(!seen.is_success() && !seen.is_refusal(), "{errors:?}");
    }
    assert_eq!(Errors::Httpx.text("send_mail", &Answer::TimedOut), "Error executing tool send_mail: ");
}

#[test]
fn a_success_that_mentions_an_error_is_a_success() {
    let answer = Answer::Ok(json!({"id": "msg_1", "body": "Error 500"}));
    assert!(Errors::ALL.iter().all(|&errors| seen(errors, &answer).id().as_deref() == Some("msg_1")));
}

#[test]
fn two_styles_set_no_error_flag_and_three_say_how_long_to_wait() {
    let limit = Answer::Error { status: 429, message: "slow down".into(), retry_after_s: Some(20) };
    let those =
        |holds: &dyn Fn(Errors) -> bool| Errors::ALL.iter().copied().filter(|it| holds(*it)).collect::<Vec<_>>();
    assert_eq!(
        those(&|errors| errors.result("send_mail", &limit)["isError"] == false),
        [Errors::Payload, Errors::Caught]
    );
    assert_eq!(
        those(&|errors| seen(errors, &limit).retry_after_s == Some(20)),
        [Errors::Plain, Errors::Fetch, Errors::Payload]
    );
}
