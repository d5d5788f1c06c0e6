//! TLS for tokio-postgres, through the platform's library. The crate postgres-native-tls does the
//! same, but Debian does not package it.

use std::task::{Context, Poll};
use std::{env, fs, future::Future, io, pin::Pin};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_native_tls::{native_tls, TlsConnector};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres::Socket;

/// Always checks the server's certificate and name, as libpq's `verify-full` does.
pub struct Tls(TlsConnector);

impl Tls {
    /// Trusts the authority in the PEM file that PGSSLROOTCERT names, or else the system's.
    pub fn from_env() -> crate::Result<Tls> {
        let mut builder = native_tls::TlsConnector::builder();
        if let Ok(path) = env::var("PGSSLROOTCERT") {
            let pem = fs::read_to_string(&path).map_err(|e| format!("PGSSLROOTCERT: {e}"))?;
            const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
            builder.disable_built_in_roots(true);
            for rest in pem.split(BEGIN).skip(1) {
                let one = format!("{BEGIN}{rest}");
                builder.add_root_certificate(native_tls::Certificate::from_pem(one.as_bytes())?);
            }
        }
        Ok(Tls(builder.build()?.into()))
    }
}

impl MakeTlsConnect<Socket> for Tls {
    type Stream = Stream;
    type TlsConnect = Handshake;
    type Error = native_tls::Error;

    fn make_tls_connect(&mut self, host: &str) -> Result<Handshake, Self::Error> {
        Ok(Handshake {
            connector: self.0.clone(),
            host: host.to_owned(),
        })
    }
}

pub struct Handshake {
    connector: TlsConnector,
    host: String,
}

impl TlsConnect<Socket> for Handshake {
    type Stream = Stream;
    type Error = native_tls::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Stream, Self::Error>> + Send>>;

    fn connect(self, socket: Socket) -> Self::Future {
        Box::pin(async move { Ok(Stream(self.connector.connect(&self.host, socket).await?)) })
    }
}

pub struct Stream(tokio_native_tls::TlsStream<Socket>);

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        match self.0.get_ref().tls_server_end_point() {
            Ok(Some(hash)) => ChannelBinding::tls_server_end_point(hash),
            _ => ChannelBinding::none(),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
