# The glmnet counterpart of worker.py.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
folder <- args[2]
read <- function(name) {
  file <- file.path(folder, name)
  readBin(file, "double", file.size(file) / 8)
}
rows <- as.integer(args[3])
if (file.exists(file.path(folder, "starts"))) {
  starts <- read("starts")
  X <- sparseMatrix(
    i = read("rows"), p = starts, x = read("X"), dims = c(rows, length(starts) - 1), index1 = FALSE
  )
} else {
  X <- matrix(read("X"), nrow = rows, byrow = TRUE)
}
y <- read("y")
alphas <- read("alphas")

family <- switch(args[4], logistic = "binomial", poisson = "poisson", "gaussian")
mixing <- 1
if (args[4] == "elastic-net") { # glmnet divides its L2 term by the spread of y
  spread <- sqrt(mean((y - mean(y))^2))
  mixing <- 1 / (1 + spread)
  alphas <- alphas / 2 / mixing
}

cat("ready\n")
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  request <- as.numeric(strsplit(line, " ")[[1]])
  glmnet.control(fdev = 0, devmax = 1, thresh = request[1], maxit = 1e8)
  times <- c()
  while (!length(times) || sum(times) < request[2]) {
    start <- Sys.time()
    fit <- glmnet(X, y, family, alpha = mixing, lambda = alphas, standardize = FALSE)
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  writeBin(as.vector(as.matrix(fit$beta)), file.path(folder, "coef"))
  cat(median(times), "\n")
}
