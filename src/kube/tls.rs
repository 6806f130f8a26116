//! TLS towards the API server: only the kubeconfig's authority is trusted.

use super::kubeconfig::{Kubeconfig, Login};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use std::sync::Arc;
use x509_cert::der::Decode;

pub fn configuration(kubeconfig: &Kubeconfig, login: &Login) -> Result<ClientConfig, String> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let mut roots = RootCertStore::empty();
    match &kubeconfig.authority {
        Some(pem) => roots.add_parsable_certificates(certificates(pem)),
        None => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    };
    let inner = rustls::client::WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build();
    let inner = inner.map_err(|_| "certificate-authority holds no usable PEM certificate")?;
    let name = kubeconfig.server_name.clone().map(ServerName::try_from).transpose();
    let verifier = NamedServer { inner, name: name.map_err(|_| "tls-server-name is not a host name")? };
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|error| error.to_string())?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut configuration = match &login.certificate {
        None => builder.with_no_client_auth(),
        Some(certificate) => {
            let chain = certificates(&certificate.0);
            if chain.is_empty() {
                return Err("client-certificate holds no PEM certificate".into());
            }
            let key = login.key.as_ref().and_then(|key| PrivateKeyDer::from_pem_slice(&key.0).ok());
            let key = provider.key_provider.load_private_key(key.ok_or("client-key holds no PEM key")?);
            // The checked constructors refuse the X.509 v1 certificates that the API server accepts.
            let identity = CertifiedKey::new(chain, key.map_err(|error| format!("client-key: {error}"))?);
            if let Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) = identity.keys_match() {
                return Err("client-key does not belong to client-certificate".into());
            }
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
    };
    configuration.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(configuration)
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).map_while(Result::ok).collect()
}

pub fn common_name(login: &Login) -> Option<String> {
    let leaf = certificates(&login.certificate.as_ref()?.0).into_iter().next()?;
    let leaf = x509_cert::Certificate::from_der(&leaf).ok()?;
    Some(leaf.tbs_certificate().subject().common_name().ok()??.value().into())
}

/// Verifies against `tls-server-name`, if given, whatever address was dialled.
#[derive(Debug)]
struct NamedServer {
    inner: Arc<dyn ServerCertVerifier>,
    name: Option<ServerName<'static>>,
}

type Signature = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for NamedServer {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.inner.verify_server_cert(leaf, intermediates, self.name.as_ref().unwrap_or(dialled), ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        data: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        self.inner.verify_tls12_signature(data, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        data: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        self.inner.verify_tls13_signature(data, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}
