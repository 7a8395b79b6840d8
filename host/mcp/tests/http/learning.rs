//! The reads by which a listener learns. No read of the shop shows a charge's amount, so a round lasts three minutes.

use crate::rig::*;
use crate::shop::Shop;

#[tokio::test]
async fn a_round_reads_as_its_caller_and_does_not_keep_that_caller_s_place() {
    for revision in [LEGACY, MODERN] {
        let (shop, mut rig) = (Shop::start(), Rig::new(NO_CONTRACT));
        rig.options.learn = true;
        let proxy = rig.listen(remote(&shop.url), |options| options.max_sessions = 1).await;
        assert_eq!(text(&proxy.client(revision, &[("authorization", "ann")]).await.call("charge").await), "ch_1");
        until(|| !shop.requests("list_charges").is_empty()).await;
        assert_eq!(shop.requests("list_charges")[0].header("authorization"), "ann");

        let other = proxy.stranger(LEGACY, &[("authorization", "bob")]);
        let admitted = async { while other.post(&greeting(LEGACY)).await.status() != 200 {} };
        tokio::time::timeout(PATIENCE, admitted).await.unwrap();
    }
}
