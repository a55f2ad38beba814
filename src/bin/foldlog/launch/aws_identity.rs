//! Whom the proxy signs requests to AWS as.

use aws_credential_types::Credentials;
use foldlog::provider::{AwsSigner, Network};

/// What an agent's own settings say of its credentials for AWS. With neither field, AWS's default chain has them.
#[derive(Clone, Default)]
pub struct AwsIdentity {
    pub(super) profile: Option<String>,
    pub(super) keys: Option<Credentials>,
}

impl AwsIdentity {
    /// A transport that signs as this identity, and sends by `network`.
    pub fn signer(self, network: Network) -> AwsSigner {
        let signer = AwsSigner::new(network);
        match (self.profile, self.keys) {
            (Some(profile), _) => signer.profile(profile),
            (None, Some(keys)) => signer.credentials(keys),
            (None, None) => signer,
        }
    }
}
