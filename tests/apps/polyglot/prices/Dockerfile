FROM eclipse-temurin:21
WORKDIR /app
COPY src/main/java src
RUN javac -d classes src/com/shop/prices/*.java
CMD ["java", "-Xmx64m", "-XX:TieredStopAtLevel=1", "-cp", "classes", "com.shop.prices.Server"]
